/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Names of files, sockets and cgroups. Few hooks may call bpf_d_path(), so these walk the tree. */
#ifndef BPF_PATHS_H
#define BPF_PATHS_H

#include "bpf/targets.h"

#define MAX_PATH_STEPS 64
#define PIPEFS_MAGIC 0x50495045
#define SOCKFS_MAGIC 0x534f434b
#define ANON_INODE_FS_MAGIC 0x09041934
#define AF_UNIX 1
#define AF_INET6 10
#define UNIX_PATH_MAX 108

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct kernfs_node {
    struct kernfs_node *parent;
    const char *name;
};

struct kernfs_node___from_6_15 {
    struct kernfs_node *__parent; /* NOLINT(bugprone-reserved-identifier): the kernel's own name */
};

struct in6_addr {
    __u8 in6_u[16];
};

struct sock_common {
    __u32 skc_daddr, skc_rcv_saddr;
    __u16 skc_dport, skc_num;
    unsigned short skc_family;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct sock {
    __u16 sk_protocol;
};

struct socket {
    struct sock *sk;
};

struct sockaddr_un {
    unsigned short sun_family;
};

struct unix_address {
    int len;
    struct sockaddr_un name[0];
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

#pragma clang attribute pop

/* Returns false if the path has no space left, or the name cannot be read. */
static __always_inline bool add_path_part(struct reversed_path *path, const void *name)
{
    __u64 used = path->size;

    PIN(used);
    if (used >= PATH_PART_SIZE)
        return false;

    long size = bpf_probe_read_kernel_str(path->parts + used, PATH_PART_SIZE, name);
    path->size += size > 0 ? size : 0;
    return size > 0;
}

struct dentry_walk {
    struct reversed_path *path;
    struct dentry *dentry, *root;
    struct vfsmount *mount, *root_mount;
};

static long climb_dentry(__u32 step, struct dentry_walk *walk)
{
    struct dentry *dentry = walk->dentry, *parent = BPF_CORE_READ(dentry, d_parent);
    struct vfsmount *inner = walk->mount;
    struct mount *mount = (void *)inner - bpf_core_field_offset(struct mount, mnt);
    struct mount *outer = BPF_CORE_READ(mount, mnt_parent);
    bool is_mount_root = dentry == BPF_CORE_READ(inner, mnt_root);

    (void)step;
    if ((dentry == walk->root && inner == walk->root_mount) || (is_mount_root && outer == mount)) {
        walk->path->is_whole = true;
        return 1;
    }
    if (is_mount_root) {
        walk->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
        walk->mount = (void *)outer + bpf_core_field_offset(struct mount, mnt);
        return 0;
    }
    if (!add_path_part(walk->path, BPF_CORE_READ(dentry, d_name.name)))
        return 1;
    /* A file that is in no folder, such as a memfd. */
    walk->path->is_whole = parent == dentry;
    walk->dentry = parent;
    return parent == dentry;
}

/* A client's socket has no name of its own, and goes by its server's. */
static __always_inline void name_unix_socket(struct reversed_path *path, struct unix_sock *own)
{
    if (!bpf_core_field_exists(own->addr))
        return;

    struct unix_sock *peer = (struct unix_sock *)BPF_CORE_READ(own, peer);
    struct unix_address *address = BPF_CORE_READ(own, addr) ?: BPF_CORE_READ(peer, addr);
    __u64 size = BPF_CORE_READ(address, len) - sizeof(short);
    const void *name = (void *)address + bpf_core_field_offset(address->name) + sizeof(short);

    PIN(size);
    if (size <= UNIX_PATH_MAX && !bpf_probe_read_kernel(path->parts, size, name))
        path->size = size;
}

static __always_inline void name_socket(struct file_identity *identity, struct socket *socket)
{
    struct sock *sock = BPF_CORE_READ(socket, sk);
    struct sock_common *common = (struct sock_common *)sock;

    identity->family = BPF_CORE_READ(common, skc_family);
    identity->protocol = BPF_CORE_READ(sock, sk_protocol);
    identity->own_port = BPF_CORE_READ(common, skc_num);
    identity->peer_port = BPF_CORE_READ(common, skc_dport);
    identity->own_address[0] = BPF_CORE_READ(common, skc_rcv_saddr);
    identity->peer_address[0] = BPF_CORE_READ(common, skc_daddr);
    if (identity->family == AF_INET6 && bpf_core_field_exists(common->skc_v6_daddr)) {
        bpf_core_read(identity->own_address, sizeof identity->own_address,
                      &common->skc_v6_rcv_saddr);
        bpf_core_read(identity->peer_address, sizeof identity->peer_address, &common->skc_v6_daddr);
    }
    if (identity->family == AF_UNIX)
        name_unix_socket(&identity->path, (struct unix_sock *)sock);
}

/* The path is as `task` would write it. `file` may be NULL. */
static __noinline void identify_file(struct file_identity *identity, struct file *file,
                                     struct task_struct *task)
{
    __u64 magic = BPF_CORE_READ(file, f_inode, i_sb, s_magic);
    struct dentry_walk walk = {&identity->path, BPF_CORE_READ(file, f_path.dentry),
                               BPF_CORE_READ(task, fs, root.dentry),
                               BPF_CORE_READ(file, f_path.mnt), BPF_CORE_READ(task, fs, root.mnt)};

    identity->inode = BPF_CORE_READ(file, f_inode, i_ino);
    identity->path.size = identity->path.is_whole = 0;
    identity->kind = !file                          ? FILE_UNKNOWN
                     : magic == PIPEFS_MAGIC        ? FILE_PIPE
                     : magic == SOCKFS_MAGIC        ? FILE_SOCKET
                     : magic == ANON_INODE_FS_MAGIC ? FILE_ANONYMOUS
                                                    : FILE_WITH_PATH;
    if (identity->kind == FILE_SOCKET)
        name_socket(identity, BPF_CORE_READ(file, private_data));
    else if (identity->kind == FILE_ANONYMOUS || identity->kind == FILE_WITH_PATH)
        bpf_loop(MAX_PATH_STEPS, climb_dentry, &walk, 0);
}

struct cgroup_walk {
    struct reversed_path *path;
    struct kernfs_node *node;
};

static long climb_cgroup(__u32 step, struct cgroup_walk *walk)
{
    struct kernfs_node *node = walk->node;
    struct kernfs_node___from_6_15 *newer = (void *)node;

    (void)step;
    if (bpf_core_field_exists(node->parent))
        walk->node = BPF_CORE_READ(node, parent);
    else
        walk->node = BPF_CORE_READ(newer, __parent);
    walk->path->is_whole = !walk->node;
    return !walk->node || !add_path_part(walk->path, BPF_CORE_READ(node, name));
}

static __always_inline void name_cgroup(struct reversed_path *path, struct kernfs_node *node)
{
    path->size = 0;
    bpf_loop(MAX_PATH_STEPS, climb_cgroup, &(struct cgroup_walk){path, node}, 0);
}

#endif
