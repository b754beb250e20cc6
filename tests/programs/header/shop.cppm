module;
#include <tracebpf.h>
export module shop;

export template <class Price> Price with_tax(Price price)
{
    TRACEBPF_SCOPE("template");
    return price + price / 5;
}

export int total(int price)
{
    TRACEBPF_SCOPE("exported");
    return price;
}
