#pragma once
#define HEADER_VALUE 42
int fromHeader(int x) { return x + 1; }
