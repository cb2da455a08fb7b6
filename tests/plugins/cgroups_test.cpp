#include "plugins/local-runtime/cgroups.hpp"

#include "tests/support/helpers.hpp"

namespace sandmoat::local {
namespace {

using testing::ElementsAre;

TEST(Cgroups, FindsItsOwnUnderV2) {
  const CgroupPaths own =
      own_cgroups("0::/user.slice/run:1.scope\n", "31 24 0:27 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n");
  EXPECT_TRUE(own.unified);
  EXPECT_THAT(own.of_sandbox("x").distinct(), ElementsAre("/sys/fs/cgroup/user.slice/run:1.scope/sandmoat-sandboxes-" +
                                                          std::to_string(::geteuid()) + "/x"));
}

TEST(Cgroups, PrefersV1WhereItHasTheControllers) {
  const CgroupPaths own = own_cgroups("4:memory:/box/a\n3:cpuset:/\n2:cpu,cpuacct:/a\n1:pids:/\n0::/\n",
                                      "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw\n"
                                      "2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                                      "3 0 0:3 /box /cg/memory rw - cgroup cgroup rw,memory\n"
                                      "4 0 0:4 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
                                      "5 0 0:5 / /cg/pids rw - cgroup cgroup rw,pids\n");
  EXPECT_FALSE(own.unified);
  EXPECT_THAT(own.distinct(), ElementsAre("/cg/memory/a", "/cg/pids", "/cg/cpu,cpuacct/a"));
}

TEST(Cgroups, TakesNoMountOfAnotherSubtreeForItsOwn) {
  EXPECT_EQ(own_cgroups("0::/boxes/a\n", "1 0 0:1 /box /cg rw - cgroup2 cgroup2 rw\n").memory, "");
}

}  // namespace
}  // namespace sandmoat::local
