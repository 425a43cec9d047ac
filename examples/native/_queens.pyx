# cython: language_level=3, freethreading_compatible=True
"""Counts the ways to place n queens, with one fork for each safe square of a row."""

from ccrcore_api cimport ccrcore_call, ccrcore_fork, ccrcore_import, ccrcore_join
from cpython.pycapsule cimport PyCapsule_New

ccrcore_import()

cdef enum:
    MAX_WIDTH = 20

ctypedef struct Board:
    unsigned all_columns
    unsigned columns, rising, falling  # the squares of the next row that are attacked
    long solutions


cdef int solve_board(void* data) noexcept nogil:
    cdef Board* board = <Board*>data
    cdef Board[MAX_WIDTH] children
    cdef ccrcore_call[MAX_WIDTH] calls
    cdef unsigned safe = board.all_columns & ~(board.columns | board.rising | board.falling)
    cdef unsigned square
    cdef int index, count = 0
    board.solutions = board.columns == board.all_columns
    while safe:
        square = safe & -safe
        safe -= square
        children[count].all_columns = board.all_columns
        children[count].columns = board.columns | square
        children[count].rising = (board.rising | square) << 1
        children[count].falling = (board.falling | square) >> 1
        ccrcore_fork(&calls[count], solve_board, &children[count])
        count += 1
    for index in reversed(range(count)):
        ccrcore_join(&calls[index])
        board.solutions += children[index].solutions
    return 0


cdef int count_solutions(void* data) noexcept nogil:
    """Replaces the board width in `data` with the number of solutions."""
    cdef long* number = <long*>data
    if not 0 < number[0] <= MAX_WIDTH:
        return 1
    cdef Board board
    board.all_columns = (1 << number[0]) - 1
    board.columns = board.rising = board.falling = 0
    solve_board(&board)
    number[0] = board.solutions
    return 0


count = PyCapsule_New(<void*>count_solutions, "int (void *)", NULL)
