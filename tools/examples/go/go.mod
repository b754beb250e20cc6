module example/digest

go 1.19
