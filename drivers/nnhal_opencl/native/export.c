/* Only in the driver's own library, as with `cpu`. */
#include <nnhal/driver.h>

const nnhal_driver *nnhal_opencl_driver(void);

NNHAL_EXPORT const nnhal_driver *nnhal_get_driver(void) { return nnhal_opencl_driver(); }
