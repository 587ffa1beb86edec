#pragma once

#include "profile/formats.h"
#include "query/run.h"

/* Answers with an SVG file, or with the JSON member "flame". Sets the limit and the subtitle. */
void stacks_answer_flame(QueryRun *run, Flame flame);

#define MAX_NODES_PARAMETER                                                                        \
    {                                                                                              \
        "max-nodes", "N", "keep the N widest boxes, or 0 for all (default: 20000; JSON: 200000)",  \
            PARAMETER_INTEGER, 0, false                                                            \
    }
