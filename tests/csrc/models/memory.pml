/* Shared memory with a store buffer for each process, which empties in order and at any time.
 *
 * A sequentially consistent load waits until the buffer holds no sequentially consistent write. Any
 * other pair of a write and a later load may pass each other. The write of a read-modify-write is
 * buffered too, and meanwhile nothing else may write that address.
 *
 * A model defines ADDRESS_COUNT and PROCESS_COUNT first. It names each ordering that it takes
 * from csrc in a line of the form
 *
 *   ordering NAME: file function load|store address [#occurrence, if the function has several]
 *
 * From these test_c_models.py writes orderings.pml: a flag for each, true if it is seq_cst, and
 * READ_ORDERINGS, which sets them from the environment, so that one verifier serves all settings.
 * A line that begins with `assumed` names one that C11 needs but that store buffers cannot show.
 */
#define BUFFER_SIZE 3
#define SEQ_CST true
#define WEAKER false
#include "orderings.pml"

typedef Write { byte address; byte value; bool seq_cst; bool reserves }
typedef Buffer { Write writes[BUFFER_SIZE]; byte count; byte seq_cst_count }

byte memory[ADDRESS_COUNT];
bool reserved[ADDRESS_COUNT];
Buffer buffers[PROCESS_COUNT];
hidden byte slot;

/* The processes of a model come first, so that each one's number is that of its buffer. */
#define OWN buffers[_pid]

inline append(location, new_value, is_seq_cst, is_reserving) {
    OWN.writes[OWN.count].address = location;
    OWN.writes[OWN.count].value = new_value;
    OWN.writes[OWN.count].seq_cst = is_seq_cst;
    OWN.writes[OWN.count].reserves = is_reserving;
    OWN.seq_cst_count = OWN.seq_cst_count + OWN.writes[OWN.count].seq_cst;
    OWN.count++
}

inline store(location, new_value, order) {
    d_step {
        OWN.count < BUFFER_SIZE;
        if
        :: order -> append(location, new_value, true, false)
        :: else -> append(location, new_value, false, false)
        fi
    }
}

inline read(destination, location) {
    destination = memory[location];
    for (slot : 1 .. OWN.count) {
        if
        :: OWN.writes[slot - 1].address == location -> destination = OWN.writes[slot - 1].value
        :: else
        fi
    }
    skip
}

inline load(destination, location, order) {
    if
    :: order -> d_step { OWN.seq_cst_count == 0; read(destination, location) }
    :: else -> d_step { skip; read(destination, location) }
    fi
}

/* `new_value` may use `old`. */
inline update(old, location, new_value, guard) {
    d_step {
        OWN.count == 0 && !reserved[location] && guard;
        old = memory[location];
        reserved[location] = true;
        append(location, new_value, true, true)
    }
}

/* Arithmetic, because Spin cannot pass a conditional expression from one inline to another. */
#define cas(old, location, expected, new_value) \
    update(old, location, old + (old == expected) * (new_value - old), true)
#define add(old, location, amount) update(old, location, old + amount, true)
#define lock(old, location) update(old, location, 1, memory[location] == 0)
#define unlock(location) store(location, 0, WEAKER)

#define DRAINED buffers[_pid - PROCESS_COUNT]
#define OLDEST DRAINED.writes[0]

inline drain_oldest() {
    d_step {
        DRAINED.count > 0 && (OLDEST.reserves || !reserved[OLDEST.address]);
        memory[OLDEST.address] = OLDEST.value;
        reserved[OLDEST.address] = false;
        DRAINED.seq_cst_count = DRAINED.seq_cst_count - OLDEST.seq_cst;
        DRAINED.count--;
        for (slot : 1 .. DRAINED.count) {
            DRAINED.writes[slot - 1].address = DRAINED.writes[slot].address;
            DRAINED.writes[slot - 1].value = DRAINED.writes[slot].value;
            DRAINED.writes[slot - 1].seq_cst = DRAINED.writes[slot].seq_cst;
            DRAINED.writes[slot - 1].reserves = DRAINED.writes[slot].reserves
        }
        DRAINED.writes[DRAINED.count].address = 0;
        DRAINED.writes[DRAINED.count].value = 0;
        DRAINED.writes[DRAINED.count].seq_cst = false;
        DRAINED.writes[DRAINED.count].reserves = false
    }
}
