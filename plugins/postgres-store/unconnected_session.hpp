#pragma once

#include <Poco/Data/Session.h>

namespace sandmoat::postgres {

/// A session whose `SessionHandle` is still to be connected. A handle gives its connection string to libpq unchanged,
/// whereas a session splits it at every space.
///
/// Poco cannot make a session without connecting it. So this one is connected for a moment to a socket of this process,
/// which only greets it. No setting or secret of the real server goes there.
Poco::Data::Session unconnected_session();

}  // namespace sandmoat::postgres
