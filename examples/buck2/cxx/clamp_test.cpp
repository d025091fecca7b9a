#include "cxx/clamp.h"

#include <iostream>

int main() {
  if (int actual = clamp_percentage(250); actual != 100) {
    std::cerr << "expected 100, got " << actual << '\n';
    return 1;
  }
}
