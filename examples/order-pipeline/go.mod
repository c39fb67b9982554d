module example/warehouse

go 1.21
