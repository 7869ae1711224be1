/* Only in the driver's own library: libnnhal leaves this name to a driver that is linked beside it.
 */
#include <nnhal/driver.h>

const nnhal_driver *nnhal_cpu_driver(void);

NNHAL_EXPORT const nnhal_driver *nnhal_get_driver(void) { return nnhal_cpu_driver(); }
