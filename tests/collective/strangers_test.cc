// Whoever lacks the group's key gets neither its memory nor a message through.

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <future>

#include "base/address.h"
#include "base/descriptor.h"
#include "collective/backoff.h"
#include "collective/secret.h"
#include "collective/segments.h"
#include "tests/collective/group.h"
#include "tests/collective/networks.h"

namespace samesum::collective {
namespace {

TEST(StrangersTest, GetNoSharedMemory) {
  const std::string key = RandomKey();
  const auto share = [&](int rank) {
    return ShareOnHost(key, 4096, {0, 1}, {.rank = rank, .timeout = std::chrono::seconds(60)});
  };
  auto first = std::async(std::launch::async, share, 0);

  // Any local user can list the socket's name, but not sign the request.
  const auto ask_signed_with = [&](const std::string& signing_key) {
    Descriptor local(socket(AF_UNIX, SOCK_DGRAM, 0));
    sockaddr_un address{AF_UNIX};
    EXPECT_EQ(bind(local.get(), reinterpret_cast<sockaddr*>(&address), sizeof(sa_family_t)), 0);
    const size_t length = ("samesum-" + PublicName(key, "socket")).copy(address.sun_path + 1, 100);
    const std::string request = ArrayOf<uint32_t>({1}) + Prove(signing_key, "ask 1");
    const auto deadline = Clock::now() + std::chrono::seconds(60);
    while (sendto(local.get(), request.data(), request.size(), 0,
                  reinterpret_cast<sockaddr*>(&address), sizeof(sa_family_t) + 1 + length) < 0 &&
           Clock::now() < deadline) {
      std::this_thread::yield();
    }
    return local;
  };
  const Descriptor stranger = ask_signed_with("guess");
  const Descriptor member = ask_signed_with(key);
  ASSERT_OK(first.get());
  pollfd answers[] = {{stranger.get(), POLLIN}, {member.get(), POLLIN}};
  ASSERT_EQ(poll(answers, 2, 0), 1);
  EXPECT_EQ(answers[1].revents, POLLIN);
}

TEST(StrangersTest, GetNoMessageThroughUcx) {
  const std::string token = RandomKey();
  const auto open = [](int rank, const std::string& proof) {
    return OpenOnLoopback(CarrierWish::kUcx, rank, 3, proof);
  };
  std::unique_ptr<Network> ends[] = {open(0, token), open(1, RandomKey()), open(2, token)};
  ASSERT_OK(Connect(*ends[0], {"", "", ""}));
  const auto progress_until = [&](const std::function<bool()>& done) {
    Eventually([&] {
      for (const auto& end : ends) end->Progress();
      return done();
    });
  };
  const char header[kHeaderBytes] = {};
  for (const int sender : {1, 2}) {
    ASSERT_OK(Connect(*ends[sender], {ends[0]->address(), "", ""}));
    ASSERT_TRUE(ends[sender]->LinkTo(0, kCollectives).TrySend(header, {}, 0));
    progress_until([&] { return ends[sender]->Unsent() < 0; });
  }
  progress_until([&] { return !ends[0]->LinkTo(2, kCollectives).TryPeek().empty(); });
  EXPECT_TRUE(ends[0]->LinkTo(1, kCollectives).TryPeek().empty());
}

TEST(StrangersTest, GetNoTcpConnectionAndKeepNoRankFromOne) {
  const std::string token = RandomKey();
  const auto first = OpenOnLoopback(CarrierWish::kTcp, 0, 2, token);
  const auto second = OpenOnLoopback(CarrierWish::kTcp, 1, 2, token);
  auto joined = std::async(std::launch::async, [&] {
    return Connect(*first, {"", second->address()});
  });

  const auto call = [&] {
    const Fields address = Unpack(first->address(), 2);
    const SocketAddress place = SocketAddressOf(address[1], address[0]);
    Descriptor line(socket(AF_INET, SOCK_STREAM, 0));
    return connect(line.get(), place->ai_addr, place->ai_addrlen) == 0 ? std::move(line)
                                                                       : Descriptor();
  };
  std::vector<Descriptor> silent(100);
  std::ranges::generate(silent, call);
  const std::string_view request = "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
  ASSERT_EQ(write(silent.back().get(), request.data(), request.size()), request.size());
  const auto impostor = OpenOnLoopback(CarrierWish::kTcp, 1, 2, RandomKey());
  EXPECT_THAT(ErrorOf(Connect(*impostor, {first->address(), ""})),
              ::testing::HasSubstr("127.0.0.1 has hung up"));

  EXPECT_OK(Connect(*second, {first->address(), ""}));
  EXPECT_OK(joined.get());
  EXPECT_FALSE(call().valid());
}

}  // namespace
}  // namespace samesum::collective
