/* Work on a history that no commit waits for. Each function does one small step inside the caller's
 * transaction, and gives whether there was one to do. */
#pragma once

#include "storage/store.h"

/* Makes a summary that is missing. */
bool upkeep_summarize(Store *store);

/* False if it is known, without reading the file, that a step would find nothing pressing. */
bool upkeep_is_due(const Store *store);
/* Whatever is most pressing. `keep_names` is for when chunks are waiting that may rely on names.
 */
bool upkeep_step(Store *store, bool keep_names);

/* Gives back the memory of the steps that were done. Call it outside a transaction. */
void upkeep_rest(Store *store);
