import shop;

int main()
{
    return total(with_tax(10)) - 12;
}
