module example.com/muster/integration

go 1.26.0

require example.com/muster/proto v0.0.0

replace example.com/muster/proto => ../proto
