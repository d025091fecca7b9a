#include "cxx/clamp.h"

#include <algorithm>

int clamp_percentage(int value) { return std::clamp(value, 0, 100); }
