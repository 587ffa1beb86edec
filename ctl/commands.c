#include "ctl/command.h"

/* In the order of --help, within each section. */
#define COMMANDS(X)                                                                                \
    X(snapshot)                                                                                    \
    X(record)                                                                                      \
    X(stat)                                                                                        \
    X(events)                                                                                      \
    X(annotate)                                                                                    \
    X(report)                                                                                      \
    X(status)                                                                                      \
    X(pause)                                                                                       \
    X(resume)                                                                                      \
    X(set)                                                                                         \
    X(reload)                                                                                      \
    X(doctor)                                                                                      \
    X(symbolize)                                                                                   \
    X(web)                                                                                         \
    X(fleet_init)                                                                                  \
    X(import)                                                                                      \
    X(backup)

#define DECLARE(name) extern const Command name##_command;
COMMANDS(DECLARE)

#define LIST(name) &name##_command,
const Command *const ctl_commands[] = {COMMANDS(LIST) NULL};
