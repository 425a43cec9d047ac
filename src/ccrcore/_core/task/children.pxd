from .lifecycle cimport TaskBase, TaskExtension


cdef int attach_child(TaskBase child) except -1
cdef int end_in_task_group(TaskBase task, TaskExtension group, object value, object error) except -1
