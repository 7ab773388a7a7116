// The calls of samesum.h that give or take a request.

#include "collective/c_bridge.h"

namespace samesum::collective {
namespace {

template <typename Begin>
samesumResult_t PutRequest(samesumComm_t comm, samesumRequest_t* request, Begin begin) {
  return On(comm, [&](Communicator& c) -> absl::Status {
    RETURN_IF_ERROR(Put<samesumRequest_t>(request, nullptr));
    ASSIGN_OR_RETURN(std::unique_ptr<Request> begun, begin(c));
    return Put(request, reinterpret_cast<samesumRequest_t>(begun.release()));
  });
}

samesumResult_t StartCalls(samesumComm_t comm, samesumRequest_t* request,
                           Communicator::Calls calls) {
  return PutRequest(comm, request, [&](Communicator& c) { return c.Start(std::move(calls)); });
}

}  // namespace
}  // namespace samesum::collective

// NOLINTBEGIN(google-build-using-namespace)
using namespace samesum;
using namespace samesum::collective;
// NOLINTEND(google-build-using-namespace)

extern "C" {

samesumResult_t samesumAllReduceStart(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, samesumRedOp_t op,
                                      samesumComm_t comm, samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.AllReduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op));
  });
}

samesumResult_t samesumReduceStart(const void* sendbuff, void* recvbuff, size_t count,
                                   samesumDataType_t datatype, samesumRedOp_t op, int root,
                                   samesumComm_t comm, samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.Reduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root);
  });
}

samesumResult_t samesumReduceScatterStart(const void* sendbuff, void* recvbuff, size_t recvcount,
                                          samesumDataType_t datatype, samesumRedOp_t op,
                                          samesumComm_t comm, samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.ReduceScatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op));
  });
}

samesumResult_t samesumAllReduceLeavesStart(const void* sendbuff, void* recvbuff, size_t count,
                                            size_t leaves, samesumDataType_t datatype,
                                            samesumRedOp_t op, samesumComm_t comm,
                                            samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.AllReduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op),
                       Count(leaves));
  });
}

samesumResult_t samesumReduceLeavesStart(const void* sendbuff, void* recvbuff, size_t count,
                                         size_t leaves, samesumDataType_t datatype,
                                         samesumRedOp_t op, int root, samesumComm_t comm,
                                         samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.Reduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root,
                    Count(leaves));
  });
}

samesumResult_t samesumReduceScatterLeavesStart(const void* sendbuff, void* recvbuff,
                                                size_t recvcount, size_t leaves,
                                                samesumDataType_t datatype, samesumRedOp_t op,
                                                samesumComm_t comm, samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.ReduceScatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op),
                           Count(leaves));
  });
}

samesumResult_t samesumAllGatherStart(const void* sendbuff, void* recvbuff, size_t sendcount,
                                      samesumDataType_t datatype, samesumComm_t comm,
                                      samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.AllGather(sendbuff, recvbuff, Count(sendcount), Type(datatype));
  });
}

samesumResult_t samesumBroadcastStart(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, int root, samesumComm_t comm,
                                      samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.Broadcast(sendbuff, recvbuff, Count(count), Type(datatype), root);
  });
}

samesumResult_t samesumAllToAllStart(const void* sendbuff, void* recvbuff, size_t count,
                                     samesumDataType_t datatype, samesumComm_t comm,
                                     samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.AllToAll(sendbuff, recvbuff, Count(count), Type(datatype));
  });
}

samesumResult_t samesumGatherStart(const void* sendbuff, void* recvbuff, size_t sendcount,
                                   samesumDataType_t datatype, int root, samesumComm_t comm,
                                   samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.Gather(sendbuff, recvbuff, Count(sendcount), Type(datatype), root);
  });
}

samesumResult_t samesumScatterStart(const void* sendbuff, void* recvbuff, size_t recvcount,
                                    samesumDataType_t datatype, int root, samesumComm_t comm,
                                    samesumRequest_t* request) {
  return StartCalls(comm, request, [=](Communicator& c) {
    return c.Scatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), root);
  });
}

samesumResult_t samesumBarrierStart(samesumComm_t comm, samesumRequest_t* request) {
  return StartCalls(comm, request, [](Communicator& c) { return c.Barrier(); });
}

samesumResult_t samesumSendStart(const void* sendbuff, size_t count, samesumDataType_t datatype,
                                 int peer, int tag, samesumComm_t comm, samesumRequest_t* request) {
  return PutRequest(comm, request, [&](Communicator& c) {
    return c.StartSend(sendbuff, Count(count), Type(datatype), peer, tag);
  });
}

samesumResult_t samesumRecvStart(void* recvbuff, size_t count, samesumDataType_t datatype, int peer,
                                 int tag, samesumComm_t comm, samesumRequest_t* request) {
  return PutRequest(comm, request, [&](Communicator& c) {
    return c.StartReceive(recvbuff, Count(count), Type(datatype), peer, tag);
  });
}

samesumResult_t samesumRequestTest(samesumRequest_t request, int* ended) {
  return samesumRequestTestWithin(request, 0, ended);
}

samesumResult_t samesumRequestTestWithin(samesumRequest_t request, int64_t milliseconds,
                                         int* ended) {
  return ResultOf([&] {
    if (request == nullptr) return Invalid("the request is null");
    const std::chrono::milliseconds longest(milliseconds);
    return Put(ended, reinterpret_cast<Request*>(request)->TestWithin(longest) ? 1 : 0);
  });
}

samesumResult_t samesumRequestWait(samesumRequest_t request, int* peer) {
  return ResultOf([&] {
    if (request == nullptr) return Invalid("the request is null");
    const std::unique_ptr<Request> own(reinterpret_cast<Request*>(request));
    absl::Status status = own->Wait();
    if (peer != nullptr) *peer = own->peer();
    return status;
  });
}

}  // extern "C"
