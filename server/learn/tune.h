#include <cstdlib>
#define TUNE(name, value) const float name = std::getenv(#name) ? std::atof(std::getenv(#name)) : value;
