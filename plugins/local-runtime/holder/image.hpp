#pragma once

#include <sandmoat/fd.hpp>

namespace sandmoat::local {

/// Where the holder has the whole image.
inline constexpr const char* image_root = "/sys/image";

/// Shows the image wherever the container's root has nothing of its own. None of its links is followed, as here they
/// would lead into the machine's files.
void add_image(const Fd& image);

}  // namespace sandmoat::local
