/*
 * The encoding, as name:size in bytes. Numbers are big-endian.
 *
 *   "PCMX", version:1, name:8, request_secret:16, reply_secret:16, hostname:bytes, port_count:1
 *   each port:    transport:1, bytes, method_count:1
 *   each method:  id:1, priority:1, bytes
 *
 * "bytes" is a length:2, followed by that many bytes.
 */
#include "proc/modex.h"

#include <pincache/error.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

constexpr uint32_t MAGIC = 0x50434d58; /* "PCMX" */
constexpr uint8_t VERSION = 2;

/* If `data` is nullptr, the writer only computes `size`. */
struct writer {
    uint8_t *data;
    size_t size;
};

static void write_raw(struct writer *writer, const void *data, size_t size)
{
    if (writer->data && size)
        memcpy(writer->data + writer->size, data, size);
    writer->size += size;
}

static void write_number(struct writer *writer, uint64_t value, unsigned size)
{
    while (size--)
        write_raw(writer, &(uint8_t){(uint8_t)(value >> 8 * size)}, 1);
}

static void write_bytes(struct writer *writer, struct pc_bytes bytes)
{
    write_number(writer, bytes.size, 2);
    write_raw(writer, bytes.data, bytes.size);
}

static void write_modex(struct writer *writer, const struct pc_modex *modex)
{
    write_number(writer, MAGIC, 4);
    write_number(writer, VERSION, 1);
    write_number(writer, modex->name, 8);
    write_raw(writer, modex->request_secret, PC_SECRET_SIZE);
    write_raw(writer, modex->reply_secret, PC_SECRET_SIZE);
    write_bytes(writer, (struct pc_bytes){modex->hostname,
                                          strnlen(modex->hostname, PC_MAX_HOSTNAME_LENGTH)});
    write_number(writer, modex->port_count, 1);
    for (unsigned i = 0; i < modex->port_count; i++) {
        const struct pc_port *port = &modex->ports[i];

        write_number(writer, port->transport, 1);
        write_bytes(writer, port->bytes);
        write_number(writer, port->method_count, 1);
        for (unsigned j = 0; j < port->method_count; j++) {
            write_number(writer, port->methods[j].id, 1);
            write_number(writer, port->methods[j].priority, 1);
            write_bytes(writer, port->methods[j].bytes);
        }
    }
}

int pc_modex_encode(const struct pc_modex *modex, void **blob, size_t *size)
{
    struct writer writer = {};

    write_modex(&writer, modex);
    if (writer.size > PC_MAX_MODEX_SIZE)
        return pincache_fail(
            -E2BIG, "the modex size (%zu) exceeds the limit of %zu bytes; exclude some ports",
            writer.size, PC_MAX_MODEX_SIZE);
    writer = (struct writer){.data = malloc(writer.size)};
    if (!writer.data)
        return pincache_fail(-ENOMEM, "out of memory for the modex");
    write_modex(&writer, modex);
    *blob = writer.data;
    *size = writer.size;
    return 0;
}

/* A read past the end returns zero or no bytes, and sets `is_truncated` for one final check. */
struct reader {
    const uint8_t *data;
    size_t remaining;
    bool is_truncated;
};

static struct pc_bytes read_raw(struct reader *reader, size_t size)
{
    struct pc_bytes bytes = {reader->data, size};

    if (size > reader->remaining) {
        reader->is_truncated = true;
        reader->remaining = 0;
        return (struct pc_bytes){"", 0};
    }
    reader->data += size;
    reader->remaining -= size;
    return bytes;
}

static uint64_t read_number(struct reader *reader, size_t size)
{
    struct pc_bytes bytes = read_raw(reader, size);
    uint64_t value = 0;

    for (size_t i = 0; i < bytes.size; i++)
        value = value << 8 | ((const uint8_t *)bytes.data)[i];
    return value;
}

static struct pc_bytes read_bytes(struct reader *reader)
{
    return read_raw(reader, read_number(reader, 2));
}

static void read_secret(struct reader *reader, uint8_t *secret)
{
    struct pc_bytes bytes = read_raw(reader, PC_SECRET_SIZE);

    memcpy(secret, bytes.data, bytes.size);
}

static bool read_port(struct reader *reader, struct pc_port *port)
{
    port->transport = read_number(reader, 1);
    port->bytes = read_bytes(reader);
    port->method_count = read_number(reader, 1);
    if (port->method_count > PC_MAX_METHODS)
        return false;
    for (unsigned i = 0; i < port->method_count; i++) {
        port->methods[i].id = read_number(reader, 1);
        port->methods[i].priority = read_number(reader, 1);
        port->methods[i].bytes = read_bytes(reader);
    }
    return true;
}

/* Returns a description of the first defect, or nullptr if there is none. */
static const char *read_modex(struct reader *reader, struct pc_modex *modex)
{
    struct pc_bytes hostname;

    if (read_number(reader, 4) != MAGIC)
        return "is not a pincache modex";
    if (read_number(reader, 1) != VERSION)
        return "comes from another version of pincache; install the same one on every host";
    modex->name = read_number(reader, 8);
    read_secret(reader, modex->request_secret);
    read_secret(reader, modex->reply_secret);
    hostname = read_bytes(reader);
    if (hostname.size > PC_MAX_HOSTNAME_LENGTH || memchr(hostname.data, '\0', hostname.size))
        return "has an invalid host name";
    memcpy(modex->hostname, hostname.data, hostname.size);
    modex->hostname[hostname.size] = '\0';
    modex->port_count = read_number(reader, 1);
    if (modex->port_count > PC_MAX_PORTS)
        return "has too many ports";
    for (unsigned i = 0; i < modex->port_count; i++)
        if (!read_port(reader, &modex->ports[i]))
            return "has too many connection methods";
    return reader->remaining ? "has trailing bytes" : nullptr;
}

int pc_modex_decode(uint64_t name, const void *blob, size_t size, struct pc_modex *out)
{
    struct reader reader = {.data = blob, .remaining = blob ? size : 0};
    const char *defect = size > PC_MAX_MODEX_SIZE ? "is too long" : read_modex(&reader, out);

    if (reader.is_truncated)
        defect = "is truncated";
    if (!defect && out->name != name)
        defect = "belongs to another process";
    if (defect)
        return pincache_fail(-EPROTO, "the modex of peer " PC_NAME_FORMAT " (%zu bytes) %s",
                             PC_NAME_ARGS(name), size, defect);
    return 0;
}
