#ifndef SAMESUM_SERVER_MONITORING_CERTIFICATES_H_
#define SAMESUM_SERVER_MONITORING_CERTIFICATES_H_

#include <ctime>
#include <string>
#include <vector>

namespace samesum {

// When each certificate in `pem` expires, the earliest first.
std::vector<time_t> ExpiryTimes(std::string pem);

}  // namespace samesum

#endif  // SAMESUM_SERVER_MONITORING_CERTIFICATES_H_
