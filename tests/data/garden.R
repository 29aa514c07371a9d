# Writes garden-daisy.txt, R's Gower distances for the invented table in garden.csv.
garden <- read.csv("garden.csv", stringsAsFactors = TRUE, na.strings = "")
garden$size <- ordered(garden$size, c("tiny", "small", "medium", "tall", "large", "huge"))
garden$price <- as.integer(factor(garden$price))
types <- list(asymm = "scented", logratio = "seeds")
distances <- cluster::daisy(garden, "gower", type = types, weights = c(1, 2, 0.5, 1, 3, 1, 1.5, 1))
writeLines(sprintf("%.17g", distances), "garden-daisy.txt")
