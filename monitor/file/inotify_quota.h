#ifndef MONITOR_FILE_INOTIFY_QUOTA_H
#define MONITOR_FILE_INOTIFY_QUOTA_H

/*
 * Reserves one of the inotify instances that all of this user's processes together may use for
 * pincache: a quarter of fs.inotify.max_user_instances. Returns a descriptor whose last close ends
 * the reservation, or a negative errno.
 */
[[nodiscard]] int pc_reserve_inotify_instance(void);

#endif
