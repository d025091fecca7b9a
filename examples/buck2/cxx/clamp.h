#pragma once

// Returns the value in the range 0 to 100 that is nearest to `value`.
int clamp_percentage(int value);
