// The translator of PTX, on kernels small enough to work out by hand.

#include <gmock/gmock.h>

#include "tests/emulation/ptx/program.h"

namespace emulation::ptx {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

constexpr int kTestThreads = 64;

// Runs `body` on one block. It starts with its thread's number in %r0, and in %rd0 the address of
// that thread's 8 bytes of an allocation. What it leaves in %rd1 is stored there.
std::vector<uint64_t> ResultsOf(const std::string& body, const std::string& functions = "") {
  const std::string text = functions + R"(
      .file 1 "made/up.cuh"
      .visible .entry Test(.param .align 8 .b8 in[8]) .maxntid 64, 1, 1 {
        .reg .pred %p<4>; .reg .b16 %rs<4>; .reg .b32 %r<8>; .reg .b64 %rd<8>; .reg .f32 %f<4>;
        .loc 1 77 0
        mov.u32 %r0, %tid.x;
        ld.param.u64 %rd0, [in];
        mul.wide.u32 %rd1, %r0, 8;
        add.s64 %rd0, %rd0, %rd1;
      )" + body + "\n st.global.u64 [%rd0], %rd1; ret; }";
  const Module module = Parse(text);
  std::vector<uint64_t> results(kTestThreads);
  const uint64_t* const argument = results.data();
  Run(Translate(module, "Test"), 1, static_cast<const void*>(&argument),
      [&](const std::byte*) { return std::as_writable_bytes(std::span(results)); });
  return results;
}

std::string FailureOf(const std::string& body) {
  try {
    ResultsOf(body);
  } catch (const Error& error) {
    return error.what();
  }
  return "no failure";
}

TEST(PtxTest, InstructionsFollowTheManualAtTheirEdges) {
  const std::string word = " cvt.u64.u32 %rd1, %r1;";
  const std::string real = " mov.b32 %r1, %f1;" + word;
  for (const auto& [body, expected] : std::vector<std::pair<std::string, uint64_t>>{
           {"shl.b32 %r1, 1, 32;" + word, 0},
           {"shr.s32 %r1, -8, 40;" + word, 0xFFFFFFFF},
           {"shr.u64 %rd1, -1, 64;", 0},
           {"mul.wide.s32 %rd1, -2, 0x40000000;", 0xFFFFFFFF80000000},
           {"mul.hi.u64 %rd1, -1, 16;", 15},
           {"div.s32 %r1, -7, 2;" + word, 0xFFFFFFFD},
           {"clz.b64 %r1, 0;" + word, 64},
           {"popc.b64 %r1, 0xF00000001;" + word, 5},
           {"bfi.b64 %rd1, 0xABC, -1, 56, 12;", 0xBCFFFFFFFFFFFFFF},
           {"prmt.b32 %r1, 0x00802211, 0x77665544, 0xA740;" + word, 0xFF774411},
           {"mov.u16 %rs1, 0x80; cvt.s16.s8 %rs1, %rs1; cvt.u64.u16 %rd1, %rs1;", 0xFF80},
           {"add.cc.s64 %rd2, -1, 1; addc.cc.s64 %rd1, 5, 0;", 6},
           {"mov.b64 {%r1, %r2}, 0x100000002; mov.b64 %rd1, {%r2, %r1};", 0x200000001},
           {"cvt.rzi.s64.f32 %rd1, 0f7F800000;", INT64_MAX},
           {"add.rn.f32 %f1, 0fFFC00001, 0f3F800000;" + real, 0x7FFFFFFF},
           {"mul.rn.f32 %f1, 0f00800000, 0f3F000000;" + real, 0x00400000},
           {"fma.rn.f32 %f1, 0f3F800001, 0f3F7FFFFE, 0fBF800000;" + real, 0xA8800000},
           {"max.f32 %f1, 0f7FC00000, 0fFF800000;" + real, 0xFF800000},
           {"max.f32 %f1, 0f80000000, 0f00000000;" + real, 0},
           {"copysign.f32 %f1, 0f80000000, 0f3F800000;" + real, 0xBF800000},
           {"setp.gtu.f32 %p1, 0f7FC00000, 0f00000000; selp.u64 %rd1, 1, 0, %p1;", 1},
           {"mov.pred %p1, 0; not.pred %p1, %p1; not.pred %p1, %p1; @!%p1 mov.u64 %rd1, 9;", 9},
           {"st.global.u32 [%rd0], -2; ld.global.s32 %rd1, [%rd0];", -uint64_t{2}},
           {".shared .align 8 .b8 s[8]; ld.shared.u64 %rd1, [s];", UINT64_MAX},
           {".local .align 8 .b8 l[8]; st.local.u64 [l], 3; cvta.local.u64 %rd2, l;"
            " ld.u64 %rd1, [%rd2];",
            3}}) {
    EXPECT_THAT(ResultsOf(body), Each(expected)) << body;
  }
}

TEST(PtxTest, LanesThatPartMeetAgainAtAShuffleAndABarrier) {
  // Each thread sums the numbers up to its own. The odd ones then add 1000, in code that lies after
  // the shuffle. It gives each its neighbour's sum, and shared memory the opposite thread's.
  const std::vector<uint64_t> results = ResultsOf(R"(
      .shared .align 4 .b8 sums[256];
      mov.u32 %r1, 0; mov.u32 %r2, %r0;
    $again:
      add.s32 %r1, %r1, %r2; add.s32 %r2, %r2, -1;
      setp.gt.s32 %p1, %r2, 0; @%p1 bra $again;
      and.b32 %r2, %r0, 1; setp.eq.b32 %p1, %r2, 1; @%p1 bra $odd;
    $together:
      shfl.sync.bfly.b32 %r1|%p2, %r1, 1, 31, -1;
      mad.lo.s32 %r2, %r0, 4, sums; st.shared.u32 [%r2], %r1;
      bar.sync 0;
      mad.lo.s32 %r2, %r0, -4, sums; ld.shared.u32 %rd1, [%r2+252];
      bra.uni $end;
    $odd:
      add.s32 %r1, %r1, 1000; bra.uni $together;
    $end:)");
  for (uint64_t thread = 0; thread < kTestThreads; ++thread) {
    const uint64_t from = (63 - thread) ^ 1;
    EXPECT_EQ(results[thread], from * (from + 1) / 2 + from % 2 * 1000) << thread;
  }
}

TEST(PtxTest, LanesGetTheirWordsOfTheRowsThatOtherLanesName) {
  // Each thread fills a row with four numbers from 4 times its own, and names the opposite row.
  const std::vector<uint64_t> results = ResultsOf(R"(
      .shared .align 16 .b8 rows[1024];
      shl.b32 %r1, %r0, 2; add.s32 %r2, %r1, 1; add.s32 %r3, %r1, 2; add.s32 %r4, %r1, 3;
      mad.lo.s32 %r5, %r0, 16, rows; st.shared.v4.u32 [%r5], {%r1, %r2, %r3, %r4};
      bar.sync 0;
      mad.lo.s32 %r5, %r0, -16, rows;
      ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [%r5+1008];
      mad.lo.s32 %r1, %r2, 65536, %r1; mad.lo.s32 %r3, %r4, 65536, %r3;
      mov.b64 %rd1, {%r1, %r3};)");
  for (uint64_t thread = 0; thread < kTestThreads; ++thread) {
    for (uint64_t matrix = 0; matrix < 4; ++matrix) {
      const uint64_t named_by = thread / 32 * 32 + 8 * matrix + thread % 32 / 4;
      EXPECT_EQ(results[thread] >> 16 * matrix & 0xFFFF, 4 * (63 - named_by) + thread % 4);
    }
  }
}

TEST(PtxTest, ACopyArrivesOnlyWithTheWaitForItsGroup) {
  // The words 1 and 2 are in groups of their own, and the zeros in none. Each place held a 7.
  const std::string copies = R"(
      .shared .align 4 .b8 s[768]; .reg .pred no; .reg .pred yes;
      mov.pred no, 0; mov.pred yes, 1;
      st.global.u64 [%rd0], 0x200000001; add.s64 %rd2, %rd0, 4;
      mad.lo.s32 %r1, %r0, 12, s; add.s32 %r2, %r1, 4; add.s32 %r3, %r1, 8;
      st.shared.u32 [%r1], 7; st.shared.u32 [%r2], 7; st.shared.u32 [%r3], 7;
      cp.async.ca.shared.global [%r1], [%rd0], 4, no; cp.async.commit_group;
      cp.async.ca.shared.global [%r2], [%rd2], 4, no; cp.async.commit_group;
      cp.async.ca.shared.global [%r3], [0], 4, yes;)";
  const std::string low_bytes = R"(
      ld.shared.u8 %r4, [%r1]; ld.shared.u8 %r5, [%r2]; ld.shared.u8 %r6, [%r3];
      mad.lo.s32 %r4, %r4, 256, %r5; mad.lo.s32 %r4, %r4, 256, %r6; cvt.u64.u32 %rd1, %r4;)";
  for (const auto& [wait, expected] : std::vector<std::pair<std::string, uint64_t>>{
           {"bar.sync 0;", 0x4B4B4B},
           {"cp.async.wait_group 2;", 0x4B4B4B},
           {"cp.async.wait_group 1;", 0x014B4B},
           {"cp.async.wait_group 0;", 0x01024B},
           {"cp.async.commit_group; cp.async.wait_group 0;", 0x010200}}) {
    EXPECT_THAT(ResultsOf(std::string(copies).append(wait).append(low_bytes)), Each(expected))
        << wait;
  }
}

TEST(PtxTest, ACalledFunctionHasRegistersOfItsOwn) {
  const std::vector<uint64_t> results = ResultsOf(
      R"({ .param .b32 given; .param .b64 got; st.param.u32 [given], %r0;
           call.uni (got), Square, (given); ld.param.u64 %rd1, [got]; })",
      R"(.func (.param .b64 out) Square(.param .b32 x) {
           .reg .b64 %rd<1>; ld.param.u32 %rd0, [x]; mul.lo.s64 %rd0, %rd0, %rd0;
           st.param.u64 [out], %rd0; ret; })");
  for (uint64_t thread = 0; thread < kTestThreads; ++thread) {
    EXPECT_EQ(results[thread], thread * thread);
  }
}

TEST(PtxTest, WhatIsUnknownIsRefusedEvenIfItWouldNeverRun) {
  for (const std::string instruction :
       {"ex2.approx.f32 %f1, %f2", "add.f32 %f1, %f2, %f3", "fma.rn.ftz.f32 %f1, %f2, %f3, %f0",
        "atom.global.add.f32 %f1, [%rd0], %f2", "add.s32 %r1, %r2"}) {
    EXPECT_THAT(FailureOf("ret; " + instruction + ";"),
                HasSubstr("the instruction " + instruction.substr(0, instruction.find(' '))));
  }
  EXPECT_THAT(FailureOf("mov.u32 %r1, %clock;"), HasSubstr("the name %clock is unknown"));
  EXPECT_THAT(FailureOf("mov.u32 %r8, 0;"), HasSubstr("the name %r8 is unknown"));
  EXPECT_THAT(FailureOf("cp.async.ca.shared.global [%r1], [%rd0], 4, %r2;"),
              HasSubstr("with a predicate"));
  EXPECT_THAT(FailureOf("bar.sync 1;"), HasSubstr("only barrier 0"));
  EXPECT_THAT(FailureOf("bra $nowhere;"), HasSubstr("no label $nowhere"));
}

TEST(PtxTest, WhatAGpuWouldPunishIsAFault) {
  const std::string variables =
      ".shared .align 16 .b8 a[16]; .shared .align 4 .b8 b[16];"
      ".local .align 4 .b8 stack[8]; .reg .pred no; mov.pred no, 0;";
  const std::string half = "setp.lt.u32 %p1, %r0, ";
  for (const auto& [body, why] : std::vector<std::pair<std::string, std::string>>{
           {"ld.global.u32 %r1, [%rd0+2];", "misaligned"},
           {"ld.shared.v4.u32 {%r1, %r2, %r3, %r4}, [b];", "misaligned"},
           {"st.global.u8 [%rd0+8], 0;", "thread 63, st.global.u8: the address is outside every"},
           {"ld.u8 %r1, [%rd0+-1];", "thread 0, ld.u8: the address is outside every"},
           {"ld.shared.u32 %r1, [a+16];", "offset 16 is outside the 16 bytes of a"},
           {"ld.local.u32 %r1, [stack+-4];", "offset -4 is outside the 8 bytes of stack"},
           {"ld.param.u64 %rd1, [in+8];", "outside the 8 bytes of in"},
           {"ld.local.u32 %r1, [a];", "no variable of that space"},
           {"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [b];", "misaligned"},
           {half + "7; @%p1 ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [a];",
            "not all lanes"},
           {"cp.async.cg.shared.global [a], [%rd0], 16, no;", "misaligned"},
           {"cp.async.ca.shared.global [a], [4], 4, no;", "outside every allocation"},
           {"cp.async.cg.shared.global [a], [%rd0], 4, no;", "that size is unknown"},
           {"trap;", "the kernel gives up"},
           {"ld.u32 %r1, [a];", "from made/up.cuh:77"},
           {half + "7; @%p1 ret; bar.sync 0;", "not all lanes"},
           {half + "32; @%p1 ret; bar.sync 0;", "not all warps"}}) {
    EXPECT_THAT(FailureOf(variables + body), HasSubstr(why)) << body;
  }
}

}  // namespace
}  // namespace emulation::ptx
