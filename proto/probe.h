// Finds out why an address gives no connection. gRPC tells that only in prose, which changes
// between its releases, so this takes the same steps with calls that return codes. Only rpc.cc
// includes it.

#ifndef SAMESUM_PROTO_PROBE_H_
#define SAMESUM_PROTO_PROBE_H_

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/un.h>

#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <system_error>
#include <thread>

#include "base/address.h"
#include "base/credentials.h"
#include "base/descriptor.h"

namespace samesum {

struct Obstacle {
  enum Kind : uint8_t {
    kNone,
    kUnknownName,
    kNoListener,
    kNoRoute,
    kSilence,
    kHangsUp,
    kPeerOutOfDate,  // Its certificate has expired, or is not valid yet.
    kUntrusted,
  };
  Kind kind = kNone;
  std::string detail;  // The system's or OpenSSL's words.
};

// One try, which sends no token and no certificate.
class Probe {
 public:
  // `address` is HOST:PORT or unix:PATH. Returns within two seconds.
  static Obstacle Run(const std::string& address, const Credentials& credentials) {
    Probe probe;
    Obstacle found = address.starts_with("unix:")
                         ? probe.ConnectToPath(address.substr(address.find(':') + 1))
                         : probe.ConnectToHost(Address::Parse(address).value_or(Address{}));
    if (found.kind != Obstacle::kNone) return found;
    return credentials.authority.empty() ? probe.Greet() : probe.ShakeHands(credentials.authority);
  }

 private:
  using Clock = std::chrono::steady_clock;
  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  bool Await(int16_t events) const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    pollfd wanted{socket_.get(), events};
    return left.count() > 0 && poll(&wanted, 1, static_cast<int>(left.count())) > 0;
  }

  Obstacle Connect(const sockaddr* place, socklen_t size) {
    socket_ = Descriptor(socket(place->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    int error = socket_.valid() && connect(socket_.get(), place, size) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      error = ETIMEDOUT;
      socklen_t length = sizeof error;
      if (Await(POLLOUT)) getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &length);
    }
    if (error == 0) return {};
    return {error == ECONNREFUSED || error == ENOENT ? Obstacle::kNoListener : Obstacle::kNoRoute,
            std::generic_category().message(error)};
  }

  Obstacle ConnectToPath(const std::string& path) {
    sockaddr_un place{.sun_family = AF_UNIX};
    path.copy(place.sun_path, sizeof place.sun_path - 1);
    return Connect(reinterpret_cast<const sockaddr*>(&place), sizeof place);
  }

  Obstacle ConnectToHost(const Address& address) {
    host_ = address.host;
    // getaddrinfo has no deadline, so it may be left behind.
    std::packaged_task lookup([address] {
      const addrinfo hints{.ai_socktype = SOCK_STREAM};
      addrinfo* all = nullptr;
      const int error =
          getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &all);
      return std::pair(error, Owned<addrinfo>(all, freeaddrinfo));
    });
    auto answer = lookup.get_future();
    std::thread(std::move(lookup)).detach();
    if (answer.wait_until(deadline_) != std::future_status::ready)
      return {Obstacle::kUnknownName, "no name server answers"};
    const auto [error, all] = answer.get();
    if (error != 0) return {Obstacle::kUnknownName, gai_strerror(error)};
    Obstacle nearest{Obstacle::kNoRoute};
    for (const addrinfo* one = all.get(); one != nullptr; one = one->ai_next) {
      Obstacle found = Connect(one->ai_addr, one->ai_addrlen);
      if (found.kind == Obstacle::kNone) return found;
      if (nearest.kind == Obstacle::kNoRoute) nearest = std::move(found);
    }
    return nearest;
  }

  // A server of HTTP/2 answers the preface with a frame of settings.
  Obstacle Greet() const {
    constexpr std::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    constexpr char kSettings = 4;
    send(socket_.get(), kPreface.data(), kPreface.size(), MSG_NOSIGNAL);
    if (!Await(POLLIN)) return {Obstacle::kSilence};
    char frame[4] = {};
    recv(socket_.get(), frame, sizeof frame, 0);
    return {frame[3] == kSettings ? Obstacle::kNone : Obstacle::kHangsUp};
  }

  // Carries OpenSSL's bytes itself, since a write of OpenSSL's own could raise SIGPIPE.
  Obstacle ShakeHands(const std::string& authority) const {
    const Owned<SSL_CTX> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
    const Owned<BIO> pem(BIO_new_mem_buf(authority.data(), static_cast<int>(authority.size())),
                         BIO_vfree);
    while (X509* const trusted = PEM_read_bio_X509(pem.get(), nullptr, nullptr, nullptr)) {
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), trusted);
      X509_free(trusted);
    }
    const Owned<SSL> session(SSL_new(context.get()), SSL_free);
    SSL* const tls = session.get();
    SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_verify(tls, SSL_VERIFY_PEER, nullptr);
    bool wants_certificate = false;
    const auto note_request = [](SSL*, void* flag) {
      *static_cast<bool*>(flag) = true;
      return 1;
    };
    SSL_set_cert_cb(tls, note_request, &wants_certificate);
    SSL_set_alpn_protos(tls, reinterpret_cast<const unsigned char*>("\x02h2"), 3);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host_.c_str()) != 1) {
      SSL_set1_host(tls, host_.c_str());
      SSL_set_tlsext_host_name(tls, host_.c_str());
    }
    ERR_clear_error();
    char bytes[1 << 14];
    while (SSL_get_error(tls, SSL_connect(tls)) == SSL_ERROR_WANT_READ) {
      const int outgoing = BIO_read(SSL_get_wbio(tls), bytes, sizeof bytes);
      if (outgoing > 0) send(socket_.get(), bytes, outgoing, MSG_NOSIGNAL);
      if (!Await(POLLIN)) return {Obstacle::kSilence};
      const ssize_t incoming = recv(socket_.get(), bytes, sizeof bytes, 0);
      if (incoming <= 0) return {Obstacle::kHangsUp};
      BIO_write(SSL_get_rbio(tls), bytes, static_cast<int>(incoming));
    }
    const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    if (const int64_t verdict = SSL_get_verify_result(tls); verdict != X509_V_OK) {
      const bool dates =
          verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID;
      return {dates ? Obstacle::kPeerOutOfDate : Obstacle::kUntrusted,
              X509_verify_cert_error_string(verdict)};
    }
    if (SSL_get_peer_cert_chain(tls) == nullptr)
      return {Obstacle::kUntrusted, reason != nullptr ? reason : "it has shown no certificate"};
    return {wants_certificate ? Obstacle::kHangsUp : Obstacle::kNone};
  }

  const Clock::time_point deadline_ = Clock::now() + std::chrono::seconds(2);
  std::string host_ = "localhost";
  Descriptor socket_;
};

}  // namespace samesum

#endif  // SAMESUM_PROTO_PROBE_H_
