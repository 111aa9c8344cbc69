/* A shared library with .data and .bss pages, which the dlclose scenarios load and unload. */
char plugin_data[1 << 20] = {1};
char plugin_bss[1 << 20];
