// Preloaded, it counts the calls that change files under $FAULT_FOLDER. At call number $FAULT_AT it
// creates $FAULT_MARK, and then, as $FAULT_KIND says, kills the process or fails the call with EIO.
// A write that is killed gets half of its bytes through.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static atomic_long calls;

static bool IsDue(const char* path) {
  const char* folder = getenv("FAULT_FOLDER");
  if (strncmp(path, folder, strlen(folder)) != 0) return false;
  return atomic_fetch_add(&calls, 1) + 1 == strtol(getenv("FAULT_AT"), NULL, 10);
}

static bool IsDueFor(int file) {
  char link[64];
  char path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return readlink(link, path, sizeof path - 1) > 0 && IsDue(path);
}

static bool Kills(void) { return strcmp(getenv("FAULT_KIND"), "kill") == 0; }

static int Strike(void) {
  close(creat(getenv("FAULT_MARK"), 0600));
  if (Kills()) kill(getpid(), SIGKILL);
  errno = EIO;
  return -1;
}

ssize_t write(int file, const void* bytes, size_t size) {
  if (!IsDueFor(file)) return REAL(write)(file, bytes, size);
  if (Kills()) REAL(write)(file, bytes, size / 2);
  return Strike();
}

int fsync(int file) { return IsDueFor(file) ? Strike() : REAL(fsync)(file); }
int fdatasync(int file) { return IsDueFor(file) ? Strike() : REAL(fdatasync)(file); }

int ftruncate(int file, off_t size) {
  return IsDueFor(file) ? Strike() : REAL(ftruncate)(file, size);
}
int ftruncate64(int file, off64_t size) {
  return IsDueFor(file) ? Strike() : REAL(ftruncate64)(file, size);
}

int rename(const char* from, const char* to) {
  return IsDue(to) ? Strike() : REAL(rename)(from, to);
}
int unlink(const char* path) { return IsDue(path) ? Strike() : REAL(unlink)(path); }
int rmdir(const char* path) { return IsDue(path) ? Strike() : REAL(rmdir)(path); }
