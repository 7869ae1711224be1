/* A model's options as text, for nnhal-run and for plugins. */
#pragma once

#include <nnhal/nnhal.h>

/* `name` is that of a field of nnhal.Options, or "driver_options.DRIVER.NAME". "devices" has commas
 * between its names, and "certificates" one path. Gives NULL, or what is wrong, as text that lasts
 * until the thread's next call. */
const char *set_text_option(nnhal_model *model, const char *name, const char *value);
