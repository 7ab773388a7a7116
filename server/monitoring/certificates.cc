#include "server/monitoring/certificates.h"

#include <gnutls/x509.h>

#include <algorithm>
#include <span>

namespace samesum {

std::vector<time_t> ExpiryTimes(std::string pem) {
  const gnutls_datum_t text{reinterpret_cast<unsigned char*>(pem.data()),
                            static_cast<unsigned>(pem.size())};
  gnutls_x509_crt_t* certificates = nullptr;
  unsigned count = 0;
  if (pem.empty() ||
      gnutls_x509_crt_list_import2(&certificates, &count, &text, GNUTLS_X509_FMT_PEM, 0) < 0) {
    return {};
  }
  std::vector<time_t> times;
  for (gnutls_x509_crt_t certificate : std::span(certificates, count)) {
    times.push_back(gnutls_x509_crt_get_expiration_time(certificate));
    gnutls_x509_crt_deinit(certificate);
  }
  gnutls_free(static_cast<void*>(certificates));
  std::ranges::sort(times);
  return times;
}

}  // namespace samesum
