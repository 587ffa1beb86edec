#pragma once

/* profd --record DB: makes one recording, as MESSAGE_RECORD describes. Gives the exit status. */
int one_shot_run(const char *db);
