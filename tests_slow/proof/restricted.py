"""Runs a command with no capability, and with some system calls forbidden: restricted.py CALLS COMMAND..."""

import ctypes
import errno
import os
import sys

names, *command = sys.argv[1:]
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(library.seccomp_init(0x7FFF0000))
for name in names.split(","):
    number = library.seccomp_syscall_resolve_name(name.encode())
    assert library.seccomp_rule_add(rules, 0x50000 | errno.EPERM, number, 0) == 0, name
assert library.seccomp_load(rules) == 0
powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
os.execvp((powerless + command)[0], powerless + command)
