AC_INIT([profd], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
: ${AR_FLAGS=cr}
AM_PROG_AR
AC_PROG_RANLIB
AC_CANONICAL_HOST
AM_CONDITIONAL([ON_X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([ON_AARCH64], [test "$host_cpu" = aarch64])
AM_CONDITIONAL([ON_ARM], [expr "$host_cpu" : arm >/dev/null])

AC_ARG_WITH([systemd], [AS_HELP_STRING([--without-systemd], [no libsystemd, so no readiness or watchdog])])
AS_IF([test "$with_systemd" != no], [systemd=libsystemd])
AM_CONDITIONAL([HAVE_SYSTEMD], [test "$with_systemd" != no])

AC_ARG_WITH([http], [AS_HELP_STRING([--without-http], [a recorder only: no server, client or debuginfod])])
AS_IF([test "$with_http" != no], [
    PKG_CHECK_MODULES([HTTPD], [libmicrohttpd])
    PKG_CHECK_MODULES([CURL], [libcurl])
])
AM_CONDITIONAL([HAVE_HTTP], [test "$with_http" != no])

PKG_CHECK_MODULES([BASE], [glib-2.0 >= 2.68 jansson libseccomp libcap libxxhash $systemd])
PKG_CHECK_MODULES([ELF], [libelf libdw liblzma libzstd zlib])
PKG_CHECK_MODULES([STORE], [sqlite3 libzstd zlib libprotobuf-c])
PKG_CHECK_MODULES([CURSES], [ncursesw])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([make check needs cmocka])])
AC_CHECK_LIB([iberty], [rust_demangle], [AC_SUBST([IBERTY_LIBS], [-liberty])],
             [AC_MSG_ERROR([libiberty is needed for demangling])])
AC_CHECK_PROG([PROTOC_C], [protoc-c], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is needed for the pprof format])])

AC_ARG_WITH([bpf], [AS_HELP_STRING([--without-bpf], [build plain perf capture only])],
            [], [with_bpf=yes])
AS_IF([test "$with_bpf" != no], [
    PKG_CHECK_MODULES([BPF], [libbpf >= 1.0])
    AC_CHECK_PROG([CLANG], [clang], [clang])
    AC_PATH_PROG([BPFTOOL], [bpftool], [], [$PATH:/usr/sbin])
    AS_IF([test -z "$CLANG" || test -z "$BPFTOOL"],
          [AC_MSG_ERROR([BPF capture needs clang and bpftool; or configure --without-bpf])])
    AS_CASE([$host_cpu], [aarch64], [bpf_arch=arm64], [bpf_arch=x86])
    AC_SUBST([BPF_TARGET_FLAGS], ["-D__TARGET_ARCH_$bpf_arch -idirafter $($CC -print-sysroot 2>/dev/null | sed 's,/$,,')/usr/include/$($CC -dumpmachine)"])
    AC_DEFINE([HAVE_BPF], [1], [BPF capture is built])
])
AM_CONDITIONAL([HAVE_BPF], [test "$with_bpf" != no])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [CHECK_CFLAGS="-Werror"])
AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
      [CHECK_CFLAGS="$CHECK_CFLAGS -fsanitize=address,undefined -fno-sanitize-recover=all"])
AC_ARG_ENABLE([fuzzer], [AS_HELP_STRING([--enable-fuzzer], [with clang, for "make fuzz-program" only])])
AS_IF([test "$enable_fuzzer" = yes],
      [CHECK_CFLAGS="$CHECK_CFLAGS -fsanitize=fuzzer-no-link -Wno-missing-field-initializers -Wno-unused-variable"])
AM_CONDITIONAL([FUZZING], [test "$enable_fuzzer" = yes])
AC_SUBST([CHECK_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
