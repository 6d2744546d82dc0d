from envbuild.project.choice import ProjectChoice

Project = ProjectChoice
