/* Prints what a Vulkan host would take from the headers. Given a path, it also saves a module there. */
#include <stdio.h>

#include "scale_float.h"
#include "scale_half.h"

int main(int argc, char **argv)
{
    printf("workgroup %d, set %d, binding %d, factor at %d of %d bytes\n", SCALE_FLOAT_WORKGROUP_SIZE_X,
           SCALE_FLOAT_SET_data, SCALE_FLOAT_BINDING_data, SCALE_FLOAT_PUSH_OFFSET_pc_factor, SCALE_FLOAT_PUSH_SIZE_pc);
    printf("modules of %zu and %zu bytes\n", sizeof scale_float_spirv, sizeof scale_half_spirv);
    if (argc < 2)
        return 0;
    FILE *file = fopen(argv[1], "wb");
    if (file && fwrite(scale_half_spirv, SCALE_HALF_SPIRV_SIZE, 1, file) == 1 && fclose(file) == 0)
        return 0;
    perror(argv[1]);
    return 1;
}
