/* libev aborts the process if an allocation fails, so it is given an allocator that cannot fail. */
#ifndef BTL_LOOP_ALLOCATOR_H
#define BTL_LOOP_ALLOCATOR_H

/*
 * Call it before creating a loop. libev has one allocator for the whole process, so this does
 * nothing if another loaded object uses libev and may have set its own.
 */
void pc_install_loop_allocator(void);

#endif
