/* Runs $name on a stored input and checks every layer against midge's integer reference.
 * The input occupies L2, so leave this file out of a production app. */
#include "${name}_pmsis.h"

static const uint32_t expected[${NAME}_LAYERS] = {
$checksums
};

$test_inputs
int ${name}_self_test(${name}_runner *runner) {
    enum { PORTS = ${NAME}_INPUTS + ${NAME}_OUTPUTS };
    static const uint32_t port_bytes[PORTS] = {$port_bytes};
    static uint32_t actual[${NAME}_LAYERS];
    uint8_t *ports[PORTS] = {$test_input_names};
    int result = 0;
    for (int port = ${NAME}_INPUTS; port < PORTS; port++)
        if (!(ports[port] = pi_l2_malloc(port_bytes[port]))) result = -1;
    runner->job.checksums = actual;
    if (!result) result = ${name}_run(runner, ports);
    runner->job.checksums = NULL;
    for (int layer = 0; !result && layer < ${NAME}_LAYERS; layer++)
        if (actual[layer] != expected[layer]) result = layer + 1;
    for (int port = ${NAME}_INPUTS; port < PORTS; port++)
        if (ports[port]) pi_l2_free(ports[port], port_bytes[port]);
    return result;
}
