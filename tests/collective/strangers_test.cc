// Whoever lacks the group's key gets neither its memory nor a message through.

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <future>

#include "base/descriptor.h"
#include "collective/backoff.h"
#include "collective/network.h"
#include "collective/secret.h"
#include "collective/segments.h"
#include "tests/collective/group.h"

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

TEST(StrangersTest, GetNoMessageThroughTheNetwork) {
  const std::string token = RandomKey();
  const auto open = [](int rank, const std::string& proof) {
    return OpenNetwork({rank, 3, proof, /*loopback=*/true}).value();
  };
  std::unique_ptr<Network> ends[] = {open(0, token), open(1, RandomKey()), open(2, token)};
  ends[0]->SetAddresses({"", "", ""});
  const auto progress_until = [&](const std::function<bool()>& done) {
    for (const auto deadline = Clock::now() + std::chrono::seconds(60); !done();) {
      ASSERT_LT(Clock::now(), deadline);
      for (const auto& end : ends) end->Progress();
    }
  };
  for (const int sender : {1, 2}) {
    ends[sender]->SetAddresses({ends[0]->address(), "", ""});
    ASSERT_NE(ends[sender]->LinkTo(0, kCollectives).TryReserve(kHeaderBytes), nullptr);
    ends[sender]->LinkTo(0, kCollectives).Commit();
    progress_until([&] { return ends[sender]->Unsent() < 0; });
  }
  progress_until([&] { return !ends[0]->LinkTo(2, kCollectives).TryPeek().empty(); });
  EXPECT_TRUE(ends[0]->LinkTo(1, kCollectives).TryPeek().empty());
}

}  // namespace
}  // namespace samesum::collective
