/* The model of shm_os.c: one memfd, and robust locks. Each thread stands for a process. */
#ifndef SHM_MODEL_H
#define SHM_MODEL_H

#include "explorer.h"

/* A commit beyond this offset fails. */
enum { MODEL_FILE_SIZE = 1 << 17 };

/* Empties the file. Fails if its uncommitted memory was written. */
void reset_model(void);
/* Does what the kernel does when the current thread dies. */
void release_held_locks(void);
/* Makes each commit allocate all but its last page and then fail, or restores normal commits. */
void set_commit_failure(bool should_fail);
uint64_t count_committed_bytes(uint64_t start_offset);

#endif
