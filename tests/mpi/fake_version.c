/* For LD_PRELOAD: makes the running Open MPI report a version that the components do not support.
 */
const char opal_version_string[] = "3.1.6";
