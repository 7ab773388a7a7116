samesum_part(base
  SOURCES futex.cc machine.cc status.cc team.cc
  PUBLIC absl::status absl::statusor absl::str_format absl::strings Threads::Threads)
