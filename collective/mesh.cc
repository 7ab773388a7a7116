#include "collective/mesh.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <map>

#include "base/machine.h"
#include "base/status.h"
#include "base/text.h"
#include "collective/network/choice.h"
#include "collective/network/network.h"
#include "collective/network/routes.h"
#include "collective/secret.h"
#include "collective/segments.h"
#include "collective/shared_buffers.h"

namespace samesum::collective {
namespace {

// The fields of the first info that ranks swap.
enum : uint8_t {
  kMachine,
  kHost,
  kMemory,
  kProcess,
  kThreadsOnly,
  kAddresses,
  kProbe,
  kWish,
  kPlaceFields
};

// What a rank finds out about its surroundings before it meets the others.
struct Surroundings {
  absl::StatusOr<CarrierWish> wish;  // Its error matters only to a group on several hosts.
  Routes routes;
  SharingProbe probe;
};

std::string PlaceInfo(const GroupOptions& options, const Surroundings& here) {
  // Containers reuse process ids, and a forked child inherits the key.
  static const std::string library = RandomKey();
  const std::string own = absl::StrFormat("rank %d", options.rank);
  const bool apart =
      options.transport == TransportKind::kTcp || options.transport == TransportKind::kUcx;
  return Pack(
      {MachineId(), apart ? own : "host " + options.host,
       options.transport == TransportKind::kSharedMemory ? own : library + std::to_string(getpid()),
       Printable(absl::StrFormat("process %d on %s", getpid(), HostName())),
       options.transport == TransportKind::kThreads ? "yes" : "", Pack(here.routes.addresses()),
       here.probe.Text(),
       std::string(1, static_cast<char>(here.wish.value_or(CarrierWish::kNone)))});
}

// Chunks that stay in the second-level cache are fastest in shared memory, and larger ones save
// system calls on a network. A crowded host takes smaller ones, to bound its rings.
int64_t LinkBytes(const std::vector<int>& hosts) {
  constexpr int64_t kInMemory = 128 << 10;
  constexpr int64_t kForAllPeers = 2 << 20;
  constexpr int64_t kLeast = 16 << 10;
  std::vector<int> ranks(hosts.size());
  for (const int host : hosts) ++ranks[host];
  const int crowd = std::ranges::max(ranks);
  const int64_t wanted = crowd == std::ssize(hosts) ? kInMemory : kNetworkLinkBytes;
  const auto room = static_cast<int64_t>(std::bit_floor<uint64_t>(kForAllPeers / crowd));
  return std::clamp(room, kLeast, wanted);
}

absl::StatusOr<std::unique_ptr<Transport>> ConnectHost(const Mesh& mesh,
                                                       const std::vector<Fields>& places,
                                                       const std::string& group_key,
                                                       const GroupOptions& options) {
  std::vector<int> ranks;
  bool threads = true;
  for (int peer = 0; peer < std::ssize(places); ++peer) {
    if (mesh.hosts[peer] != mesh.hosts[mesh.rank]) continue;
    ranks.push_back(peer);
    threads = threads && places[peer][kMemory] == places[mesh.rank][kMemory];
  }
  if (ranks.size() == 1) return nullptr;
  const std::string key = Prove(group_key, absl::StrFormat("host %d", ranks[0]));
  const int64_t bytes = SegmentBytes(static_cast<int>(ranks.size()), mesh.link_bytes);
  ASSIGN_OR_RETURN(Segment segment,
                   threads ? ShareInProcess(key, bytes) : ShareOnHost(key, bytes, ranks, options));
  return NewRingTransport(std::move(segment), ranks, mesh.rank, mesh.link_bytes);
}

// Empty unless there is a route to every other machine. One without may still be reached by RDMA.
std::set<std::string> InterfacesToOtherMachines(const std::vector<Fields>& places, int rank,
                                                const Routes& routes) {
  std::set<std::string> machines = {places[rank][kMachine]};
  std::set<std::string> interfaces;
  for (const Fields& place : places) {
    if (!machines.insert(place[kMachine]).second) continue;
    std::set<std::string> more = routes.InterfacesTo(Unpack(place[kAddresses], 0));
    if (more.empty()) return {};
    interfaces.merge(more);
  }
  return interfaces;
}

absl::StatusOr<std::unique_ptr<Network>> OpenNetwork(Mesh& mesh, const std::vector<Fields>& places,
                                                     const Surroundings& here,
                                                     const std::string& key,
                                                     const GroupOptions& options) {
  if (std::ranges::max(mesh.hosts) == 0) return nullptr;
  ASSIGN_OR_RETURN(CarrierWish wish, here.wish);
  for (const Fields& place : places)
    wish = std::max(wish, static_cast<CarrierWish>(place[kWish][0]));
  const bool one_machine = std::ranges::all_of(
      places, [&](const Fields& place) { return place[kMachine] == places[0][kMachine]; });
  const std::set<std::string> interfaces =
      InterfacesToOtherMachines(places, mesh.rank, here.routes);
  if (!one_machine) mesh.route_advice = RouteAdvice(wish, interfaces);
  ASSIGN_OR_RETURN(const OpenCarrier carrier, CarrierFor(wish));
  return Network::Open(carrier, {mesh.rank, options.size, Prove(key, "network"), one_machine,
                                 interfaces, here.routes});
}

absl::StatusOr<std::unique_ptr<Network>> ConnectHosts(Mesh& mesh, const std::vector<Fields>& places,
                                                      const Surroundings& here,
                                                      Rendezvous& rendezvous,
                                                      const GroupOptions& options) {
  absl::StatusOr<std::unique_ptr<Network>> network =
      OpenNetwork(mesh, places, here, rendezvous.key(), options);
  const std::string address = network.ok() && *network ? (*network)->address() : "";
  const bool borrows = std::ranges::find(mesh.process_ids, 0) == mesh.process_ids.end();
  ASSIGN_OR_RETURN(
      const Fields infos,
      rendezvous.Swap(Pack({address, MessageOf(network.status()), borrows ? "yes" : ""})));
  std::vector<Contact> contacts;
  for (int peer = 0; peer < options.size; ++peer) {
    const Fields info = Unpack(infos[peer], 3);
    if (!info[1].empty()) return absl::InternalError(mesh.NameOf(peer) + ": " + info[1]);
    const bool is_local = mesh.hosts[peer] == mesh.hosts[mesh.rank];
    contacts.push_back({is_local ? "" : info[0], mesh.NameOf(peer),
                        places[peer][kMachine] == places[mesh.rank][kMachine]});
    mesh.borrows.push_back(is_local && !info[2].empty() ? 1 : 0);
  }
  if (*network)
    RETURN_IF_ERROR(mesh.WithRouteAdvice((*network)->Connect(contacts, Backoff(options))));
  return network;
}

}  // namespace

std::string Mesh::NameOf(int peer) const {
  return absl::StrFormat("rank %d (%s)", peer, processes[peer]);
}

absl::Status Mesh::WithRouteAdvice(const absl::Status& status) const {
  if (route_advice.empty() || !(absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)))
    return status;
  return {status.code(), MessageOf(status) + "; " + route_advice};
}

absl::StatusOr<Mesh> Mesh::Connect(Rendezvous& rendezvous, const GroupOptions& options) {
  const Surroundings here{WishOf(options)};
  ASSIGN_OR_RETURN(const Fields infos, rendezvous.Swap(PlaceInfo(options, here)));
  Mesh mesh{.rank = options.rank};
  std::vector<Fields> places;
  std::map<Fields, int> hosts;
  for (const std::string& info : infos) {
    const Fields& place = places.emplace_back(Unpack(info, kPlaceFields));
    const auto next = static_cast<int>(hosts.size());
    mesh.hosts.push_back(hosts.try_emplace({place[kMachine], place[kHost]}, next).first->second);
    mesh.processes.push_back(place[kProcess]);
  }
  for (int peer = 0; peer < options.size; ++peer) {
    const bool is_local = mesh.hosts[peer] == mesh.hosts[mesh.rank];
    mesh.process_ids.push_back(is_local ? SharingProbe::ProcessOf(places[peer][kProbe]) : -1);
  }
  mesh.link_bytes = LinkBytes(mesh.hosts);
  ASSIGN_OR_RETURN(mesh.network, ConnectHosts(mesh, places, here, rendezvous, options));

  for (int a = 0; a < options.size; ++a) {
    for (int b = 0; b < options.size && !places[a][kThreadsOnly].empty(); ++b) {
      if (mesh.hosts[a] != mesh.hosts[b] || places[a][kMemory] == places[b][kMemory]) continue;
      return Invalid("%s asks for the transport `threads`, but %s is not such a thread",
                     mesh.NameOf(a), mesh.NameOf(b));
    }
  }
  ASSIGN_OR_RETURN(mesh.local, ConnectHost(mesh, places, rendezvous.key(), options));
  for (int peer = 0; peer < options.size; ++peer) {
    mesh.links.push_back(peer == mesh.rank ? nullptr
                                           : &mesh.TransportTo(peer).LinkTo(peer, kCollectives));
  }
  return mesh;
}

}  // namespace samesum::collective
