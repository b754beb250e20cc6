/* One function for the GPU and the host. Only the host's is run. */
#include <tracebpf.h>

__host__ __device__ int square(int number)
{
    TRACEBPF_SCOPE("square");
    TRACEBPF_ARG_INT("number", number);
    TRACEBPF_COUNTER("last", number);
    return number * number;
}

__global__ void square_all(int *numbers)
{
    TRACEBPF_SCOPEF("kernel %d", 1);
    numbers[threadIdx.x] = square(numbers[threadIdx.x]);
}

int main()
{
    return square(3) - 9;
}
