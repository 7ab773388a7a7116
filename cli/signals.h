#ifndef SAMESUM_CLI_SIGNALS_H_
#define SAMESUM_CLI_SIGNALS_H_

namespace samesum {

// From now on the first SIGINT or SIGTERM is only noted, so that the command can save its work. A
// second one ends the process. A closed pipe or a file past its limit becomes an error, not a
// signal.
void CatchStopSignals();

// For a command that has nothing to save.
void StopAtOnceOnSignals();

// The signal that was noted, or zero.
int StopSignal();

inline bool StopRequested() { return StopSignal() != 0; }

}  // namespace samesum

#endif  // SAMESUM_CLI_SIGNALS_H_
