// What is particular to sockets. The tests of results and failures run on them too.

#include <sys/socket.h>
#include <sys/wait.h>

#include <random>

#include "tests/collective/group.h"
#include "tests/collective/networks.h"

namespace samesum::collective {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr char kHeader[kHeaderBytes] = "a header";

class TcpTest : public ::testing::Test {
 protected:
  void Open(int size) {
    for (int rank = 0; rank < size; ++rank) {
      ends.push_back(OpenOnLoopback(CarrierWish::kTcp, rank, size));
      addresses.push_back(ends.back()->address());
    }
  }

  absl::Status Join(int rank, std::chrono::milliseconds timeout = std::chrono::seconds(60)) {
    Fields others = addresses;
    others[rank].clear();
    return Connect(*ends[rank], others, timeout);
  }

  void JoinAll() {
    OnThreads(static_cast<int>(ends.size()), [&](int rank) { EXPECT_OK(Join(rank)); });
  }

  void SendTo(int to, const std::string& text) {
    const Bytes piece = std::as_bytes(std::span(text));
    ASSERT_TRUE(
        ends[1 - to]->LinkTo(to, kCollectives).TrySend(kHeader, {&piece, 1}, std::ssize(text)));
  }

  std::string Receive(int rank, Channel channel = kCollectives) {
    Link& link = ends[rank]->LinkTo(1 - rank, channel);
    Eventually([&] {
      if (ends[1 - rank]) ends[1 - rank]->Progress();
      return !link.TryPeek().empty() || link.Gone();
    });
    if (link.TryPeek().empty()) return "nothing has come";
    const Bytes payload = link.TryPeek().subspan(kHeaderBytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(payload.data()) % 64, 0);
    std::string text(reinterpret_cast<const char*>(payload.data()), payload.size());
    link.Release();
    return text;
  }

  std::vector<std::unique_ptr<Network>> ends;
  Fields addresses;
};

TEST_F(TcpTest, MessagesInAnyPiecesArriveWholeThoughTheKernelHasNoRoom) {
  Open(2);
  JoinAll();
  std::mt19937 random(20);
  std::string noise(kNetworkLinkBytes, '\0');
  std::ranges::generate(noise, [&] { return static_cast<char>(random()); });
  std::vector<std::string> sent;
  // Until a hundred have had to wait.
  for (int waiting = 0; waiting < 100; waiting += ends[0]->Unsent() == 1 ? 1 : 0) {
    std::vector<Bytes> pieces(random() % 8 == 0 ? 300 : random() % 4);
    std::string& whole = sent.emplace_back();
    for (Bytes& piece : pieces) {
      const size_t size = random() % (noise.size() / pieces.size() >> random() % 10 | 1);
      const size_t start = random() % (noise.size() - size);
      piece = std::as_bytes(std::span(noise)).subspan(start, size);
      whole.append(noise, start, size);
    }
    ASSERT_TRUE(ends[0]->LinkTo(1, kCollectives).TrySend(kHeader, pieces, std::ssize(whole)));
  }
  std::ranges::fill(noise, 'x');
  ASSERT_TRUE(ends[0]->LinkTo(1, kMessages).TrySend(kHeader, {}, 0));
  EXPECT_EQ(Receive(1, kMessages), "");  // Though none before it has been taken.
  for (const std::string& whole : sent) ASSERT_TRUE(Receive(1) == whole) << whole.size();
  EXPECT_EQ(ends[0]->Unsent(), -1);
}

TEST_F(TcpTest, APayloadGoesToThePlaceThatIsOfferedForItAndToNoOther) {
  Open(2);
  JoinAll();
  // More than the kernel holds, so that each arrives in parts.
  std::string text(40 << 20, '\0');
  std::ranges::generate(text,
                        [random = std::minstd_rand()]() mutable { return random() % 26 + 'a'; });
  const std::string blank(text.size(), '-');
  std::string place = blank;
  const std::span<std::byte> room = std::as_writable_bytes(std::span(place));
  Link& link = ends[1]->LinkTo(0, kCollectives);

  SendTo(1, text);
  ASSERT_TRUE(link.TryPeek().empty());
  link.Offer(room);  // When a part has come already.
  EXPECT_EQ(Receive(1), "");
  EXPECT_TRUE(place == text);

  place = blank;
  SendTo(1, text);  // The offer has ended.
  EXPECT_TRUE(Receive(1) == text);
  link.Offer(room.subspan(1));
  SendTo(1, text);
  EXPECT_TRUE(Receive(1) == text);
  EXPECT_TRUE(place == blank);

  link.Offer(room);
  SendTo(1, text);
  Eventually([&] { return link.TryPeek().empty() && place[0] == text[0]; });
  link.Offer({});  // As a call does that fails.
  place = blank;
  Receive(1);
  EXPECT_TRUE(place == blank);
}

// With hosts of unequal sizes, a rank lends a part of the slice that it finishes itself.
TEST(TcpGroupTest, NothingIsReceivedIntoWhatAPeerOnThisHostStillReads) {
  constexpr int kHosts[] = {1, 2, 2, 2, 3, 3, 3};
  constexpr int kCount = 128 << 10;
  const std::shared_ptr<Store> store = NewMemoryStore();
  OnThreads(7, [&](int rank) {
    const auto group = OrDie(Communicator::Join({.rank = rank,
                                                 .size = 7,
                                                 .store = store,
                                                 .timeout = std::chrono::seconds(60),
                                                 .host = std::to_string(kHosts[rank])}));
    const std::span values(static_cast<int*>(OrDie(AllocateShared(kCount * sizeof(int)))), kCount);
    int wrong_calls = 0;
    for (int call = 0; call < 100; ++call) {
      std::ranges::fill(values, 1 << rank);
      EXPECT_OK(group->AllReduce(values.data(), values.data(), kCount, DataType::kInt32, Op::kSum));
      wrong_calls += std::ranges::count(values, 127) == kCount ? 0 : 1;
    }
    EXPECT_EQ(wrong_calls, 0);
    EXPECT_OK(FreeShared(values.data()));
  });
}

TEST_F(TcpTest, ARankThatLeavesWaitsForAPeerThatIsSlowToRead) {
  Open(2);
  JoinAll();
  const std::string text(1 << 20, 'x');
  int sent = 0;
  for (; ends[0]->Unsent() < 0; ++sent) SendTo(1, text);
  const std::jthread leaving([end = std::move(ends[0])]() mutable { end.reset(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  ends[1]->Announce({.suspect = 0});  // A closed socket would answer it with a reset.
  for (; sent > 0; --sent) ASSERT_TRUE(Receive(1) == text);
}

TEST_F(TcpTest, TheLastWordsOfARankOutlastTheResetOfItsConnection) {
  Open(2);
  JoinAll();
  SendTo(1, "last");
  ends[0]->Announce({absl::UnavailableError("why"), -1, 7});
  ends[0].reset();
  Link& link = ends[1]->LinkTo(0, kCollectives);
  // Nothing reads here but a send that fails.
  Eventually([&] { return link.TrySend(kHeader, {}, 0) && link.Gone(); });
  EXPECT_EQ(Receive(1), "last");
  EXPECT_EQ(link.TakeNotice().value_or(Notice()).failure, absl::UnavailableError("why"));
  EXPECT_EQ(ends[1]->Unsent(), -1);
}

TEST_F(TcpTest, AForkedChildNeitherEndsAConnectionNorKeepsItOpen) {
  Open(2);
  JoinAll();
  SendTo(0, "for the parent");
  const pid_t child = fork();
  if (child == 0) {
    ends.clear();
    _exit(0);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  SendTo(1, "after the child");
  EXPECT_EQ(Receive(0), "for the parent");
  EXPECT_EQ(Receive(1), "after the child");

  const pid_t lingering = fork();
  if (lingering == 0) _exit(static_cast<int>(sleep(100)));
  ends[0].reset();
  Eventually([&] {
    ends[1]->Progress();
    return ends[1]->LinkTo(0, kCollectives).Gone();
  });
  kill(lingering, SIGKILL);
  waitpid(lingering, nullptr, 0);
}

TEST_F(TcpTest, ARankThatEndsBeforeItConnectsIsNamedByHigherAndLowerOnes) {
  Open(3);
  ends[1].reset();
  OnThreads(2, [&](int index) {
    EXPECT_THAT(ErrorOf(Join(2 * index)),
                AllOf(StartsWith("rank 1 is gone"), HasSubstr("refused")));
  });
}

TEST_F(TcpTest, ARankThatNeverConnectsIsNamedAtTheTimeout) {
  Open(2);
  EXPECT_EQ(Join(0, std::chrono::milliseconds(50)),
            absl::DeadlineExceededError("after 0.05 s, rank 1 has not connected"));
}

TEST_F(TcpTest, AddressesAreTriedUntilThePeerAnswersAtOne) {
  Open(2);
  const std::string port = Unpack(addresses[0], 1)[0];
  const SocketAddress place = SocketAddressOf("127.0.0.2", port);
  const Descriptor silent(socket(AF_INET, SOCK_STREAM, 0));
  ASSERT_EQ(bind(silent.get(), place->ai_addr, place->ai_addrlen), 0);
  ASSERT_EQ(listen(silent.get(), 1), 0);
  addresses[0] = Pack({port, "127.0.0.3", "127.0.0.2", "127.0.0.1", "127.0.0.1"});
  JoinAll();
  SendTo(0, "hello");
  EXPECT_EQ(Receive(0), "hello");
}

}  // namespace
}  // namespace samesum::collective
