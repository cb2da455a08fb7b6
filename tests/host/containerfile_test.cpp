#include "host/prepare/containerfile.hpp"

#include "tests/support/helpers.hpp"

namespace sandmoat::host {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(ContainerfileNeeds, AreItsBaseImagesAndNotItsStages) {
  const auto needs = needs_of(R"(
ARG VERSION=12
from debian:$VERSION as Build
RUN <<END
FROM in-a-script
END
# FROM in-a-comment
FROM scratch
COPY --from=build /a /a
COPY --from=0 /a /b
COPY --chown=1 \
  --from=tools:1 /a /c
)");
  EXPECT_THAT(needs.images, ElementsAre(Pair("debian:$VERSION", "debian:12"), Pair("debian:12", "debian:12"),
                                        Pair("tools:1", "tools:1")));
  EXPECT_THAT(needs.sources, testing::IsEmpty());
}

TEST(ContainerfileNeeds, AreTheTopNamesOfWhatItCopiesOrEverything) {
  EXPECT_THAT(needs_of("COPY ./src/a *.txt /\nADD [\"a b\", \"/\"]\nRUN --mount=source=lock true").sources,
              ElementsAre("*.txt", "a b", "lock", "src"));
  for (const char* text : {"COPY . /", "COPY $WHAT /", "RUN --mount=type=bind,target=/a true"}) {
    EXPECT_THAT(needs_of(text).sources, ElementsAre("*")) << text;
  }
}

TEST(IgnoreList, LeavesOutWhatTheLastMatchingLineSays) {
  const IgnoreList list("\xef\xbb\xbf/data/\r\n**/*.log\r\n!data/small\r\n");
  EXPECT_TRUE(list.leaves_out("data/large", false));
  EXPECT_TRUE(list.leaves_out("src/deep/a.log", false));
  EXPECT_FALSE(list.leaves_out("data/small", false));
  EXPECT_FALSE(list.leaves_out("src/data", false));
}

}  // namespace
}  // namespace sandmoat::host
