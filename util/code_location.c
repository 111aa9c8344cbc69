#include "util/code_location.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static bool read_section_header(int fd, const ElfW(Ehdr) * header, size_t index, ElfW(Shdr) * out)
{
    return index < header->e_shnum &&
           pread(fd, out, sizeof(*out), (off_t)(header->e_shoff + index * sizeof(*out))) ==
               sizeof(*out);
}

/* Returns the string table offset of the name of the function that contains `address`, or 0. */
static size_t find_function_symbol(int fd, const ElfW(Shdr) * table, uintptr_t address)
{
    ElfW(Sym) symbols[256];

    for (size_t offset = 0; offset < table->sh_size; offset += sizeof(symbols)) {
        ssize_t size = pread(fd, symbols, MIN(sizeof(symbols), table->sh_size - offset),
                             (off_t)(table->sh_offset + offset));

        if (size <= 0)
            break;
        for (size_t i = 0; i < (size_t)size / sizeof(*symbols); i++)
            if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
                address - symbols[i].st_value < symbols[i].st_size)
                return symbols[i].st_name;
    }
    return 0;
}

/* dladdr() knows only exported functions, and an executable usually exports none. */
static void read_function_name(const char *path, uintptr_t address, char *name, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ElfW(Ehdr) header = {};
    ElfW(Shdr) table, strings;

    if (fd < 0)
        return;
    if (read(fd, &header, sizeof(header)) != sizeof(header))
        header.e_shnum = 0;
    for (size_t i = 0; read_section_header(fd, &header, i, &table); i++) {
        size_t offset = table.sh_type == SHT_SYMTAB ? find_function_symbol(fd, &table, address) : 0;

        if (offset && read_section_header(fd, &header, table.sh_link, &strings) &&
            pread(fd, name, size - 1, (off_t)(strings.sh_offset + offset)) > 0)
            break;
    }
    close(fd);
}

void pc_describe_code(const void *address, struct pc_code_location *out)
{
    struct link_map *object;
    Dl_info info;

    *out = (struct pc_code_location){};
    if (!dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP)) {
        snprintf(out->address, sizeof(out->address), "%p", address);
        return;
    }

    uintptr_t offset = (uintptr_t)address - object->l_addr;

    snprintf(out->address, sizeof(out->address), "%.56s+%#" PRIxPTR,
             *object->l_name ? basename(object->l_name) : program_invocation_short_name, offset);
    if (info.dli_sname)
        snprintf(out->function, sizeof(out->function), "%s", info.dli_sname);
    else
        read_function_name(*object->l_name ? object->l_name : "/proc/self/exe", offset,
                           out->function, sizeof(out->function));
}

void pc_describe_mapping(const void *address, char *text, size_t size)
{
    FILE *file = fopen("/proc/self/maps", "re");
    char *line = nullptr;

    snprintf(text, size, "[unknown]");
    for (size_t capacity = 0; file && getline(&line, &capacity, file) > 0;) {
        char *rest;
        uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);

        if ((uintptr_t)address - start >= end - start)
            continue;

        /* None of the fields before the name has one of these characters. */
        const char *name = strpbrk(rest, "/[");

        if (name)
            snprintf(text, size, "%.*s", (int)strcspn(name, "\n"), name);
        else
            snprintf(text, size, "[anonymous]");
        break;
    }
    if (file)
        fclose(file);
    free(line);
}
