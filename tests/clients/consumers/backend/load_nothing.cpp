#include <cstdio>

int main(int /*argc*/, char** argv) { return std::puts(argv[1]); }
