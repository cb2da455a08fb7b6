#pragma once

#include <cstdlib>

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

namespace sandmoat::test {

/// Properties run on one seed, unless RC_PARAMS asks for another.
inline const int seeded = ::setenv("RC_PARAMS", "seed=1 max_success=300", 0);

}  // namespace sandmoat::test
