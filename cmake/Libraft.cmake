# Finds libraft, which must be release 0.22.1 and no other. 0.15 loses committed entries, and the
# library's main branch keeps the number 0.22.1 but has other rules for who frees an entry. So the
# release is recognised by its header's digest. A new digest needs src/cluster/raft/engine.c checked
# against the new source, and the simulator's full run.
set(RAFT_HEADER_SHA256 32d5863b81c05160f890e5b6e0d2c10f95de1b01de5b2f0ea9c0d61e8ea83975)

# scripts/fetch-libraft unpacks it here when the system's is another.
set(fetched_raft ${PROJECT_SOURCE_DIR}/build/libraft/usr)
find_path(RAFT_INCLUDE_DIR raft.h HINTS ${fetched_raft}/include REQUIRED)
file(SHA256 ${RAFT_INCLUDE_DIR}/raft.h raft_header_sha256)
if(NOT raft_header_sha256 STREQUAL RAFT_HEADER_SHA256)
    set(raft_header ${RAFT_INCLUDE_DIR}/raft.h)
    unset(RAFT_INCLUDE_DIR CACHE) # so that the next run looks again
    message(FATAL_ERROR "${raft_header} is not from libraft's release 0.22.1, the only one that "
                        "Coney works with: run scripts/fetch-libraft")
endif()

# Only the archive that was installed with that header.
find_library(RAFT_LIBRARY libraft.a PATHS ${RAFT_INCLUDE_DIR}/..
    PATH_SUFFIXES lib/${CMAKE_LIBRARY_ARCHITECTURE} lib lib64 NO_DEFAULT_PATH REQUIRED)
