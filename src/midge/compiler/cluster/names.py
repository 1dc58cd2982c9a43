"""Validation of the name that prefixes a compiled network's files and C symbols."""

import re

from midge.core.errors import MidgeError

_RESERVED_NAMES = {
    "is a C or C++ keyword": """
        alignas alignof asm auto bool break case catch char class const constexpr continue default
        delete do double else enum explicit export extern false float for friend goto if inline
        int long mutable namespace new nullptr operator private protected public register
        restrict return short signed sizeof static static_assert struct switch template this
        thread_local throw true try typedef typename typeof union unsigned using virtual void
        volatile while
    """,
    "would hide the C library's header {name}.h": """
        aio alloca ar argz assert byteswap complex cpio ctype devctl dirent dlfcn elf endian envlock
        envz err errno error fastmath fcntl features fenv fmtmsg fnmatch ftw gcov getopt glob grp
        iconv ieeefp inttypes iso646 langinfo libgen limits link locale malloc math memory monetary
        mqueue ndbm netdb newlib nl_types paths poll pthread pwd reent regdef regex sched search
        semaphore setjmp signal spawn stdalign stdarg stdatomic stdbit stdbool stdckdint stddef
        stdfix stdint stdio stdio_ext stdlib stdnoreturn string strings stropts syslimits syslog tar
        termios tgmath threads time uchar ulimit unctrl unistd unwind utime utmp utmpx varargs wchar
        wctype wordexp
    """,
    "would hide the header {name}.h of the GAP SDK, FreeRTOS or the AI-deck's libraries": """
        atomic bsp cmsis com core_gap core_gap_memory_define core_utils cpx croutine
        deprecated_definitions event_groups gaplib img_proc implementation_specific_defines list
        message_buffer mpu_gap mpu_prototypes mpu_wrappers portable portmacro printf projdefs
        queue semihost semphr stack_macros stackmacros stream_buffer system_gap8 task timers
        tinyprintf wifi
    """,
    "would redefine the C library's function {name}_open": "mq sem shm",
}
_RESERVED_PREFIX = re.compile("(pi|pmsis|gap[0-9]?|freertos|cl|rt|pulp|cpx)(_|$)")
_GENERATED_SUFFIX = re.compile("_(pmsis|self_test)$")


def validate_name(name: str) -> None:
    """Raise MidgeError unless `name`.h and the symbols `name`_* are safe in a GAP8 app."""
    if not re.fullmatch("[a-z][a-z0-9_]{0,39}", name):
        raise MidgeError(
            f"--name {name!r}: use up to 40 lowercase letters, digits and underscores, "
            "starting with a letter"
        )
    causes = [cause for cause, names in _RESERVED_NAMES.items() if name in names.split()]
    if _RESERVED_PREFIX.match(name):
        causes.append("has a prefix that the GAP SDK uses for its own headers and symbols")
    if _GENERATED_SUFFIX.search(name):
        causes.append("ends like the files that are generated for another network")
    if causes:
        raise MidgeError(
            f"--name {name!r} {causes[0].format(name=name)}; choose another, such as 'my_network'"
        )
