from nearwise._kernels._baseline import *  # noqa: F403
